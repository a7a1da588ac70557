// The official TypeScript client. It prints a line of JSON for each thing that it sees.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [python, config, path] = process.argv.slice(-3);
const say = (value) => console.log(JSON.stringify(value));
const client = new Client({ name: "test", version: "1" });
const args = ["-m", "onceward", "mcp", config];
await client.connect(new StdioClientTransport({ command: python, args, env: process.env }));
await client.listTools(); // From now on it checks results against the output schemas.

const write = { name: "files__write_file", arguments: { path, content: "Héllo" } };
say(await client.callTool(write));
let last;
for await (const message of client.experimental.tasks.callToolStream(write, undefined, { task: {} })) {
  if (message.type !== "taskStatus") say((last = message));
}
say(await client.callTool({ name: "files__read_text_file", arguments: { path } }));
await client.close();
process.exit(last.type === "result" ? 0 : 1);
