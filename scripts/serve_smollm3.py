"""Serve SmolLM3 on loopback with llama.cpp, for scripts/score_agents.py. Further arguments go to llama-server.

The model's own chat template lists the tools, but drops the calls from earlier replies. The model then cannot see what
it asked for, and llama.cpp, which learns the form of a call from the template, returns each call as text.
"""

import argparse
import os
from pathlib import Path

REPLY = """{{- content.lstrip("\\n") + "<|im_end|>\\n" -}}"""
REPLY_WITH_CALLS = """\
{{- content.lstrip("\\n") -}}
{%- for each in message.tool_calls or [] -%}
  {{- "\\n" if content or not loop.first else "" -}}
  {{- '<tool_call>\\n{"name": "' + each.function.name + '", "arguments": ' -}}
  {{- each.function.arguments | tojson -}}
  {{- "}\\n</tool_call>" -}}
{%- endfor -%}
{{- "<|im_end|>\\n" -}}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the GGUF file")
    parser.add_argument("template", type=Path, help="chat_template.jinja, from the model's repository")
    arguments, further = parser.parse_known_args()
    template = arguments.template.read_text(encoding="utf-8")
    if REPLY not in template:
        raise SystemExit(f"{arguments.template} is not the template that this script mends. Try it unchanged.")
    options = {
        "--model": arguments.model,
        "--chat-template": template.replace(REPLY, REPLY_WITH_CALLS),
        "--host": "127.0.0.1",
        "--parallel": "1",
        "--ctx-size": "16384",
        "--reasoning": "off",
        "--temp": "0.6",  # At 0 it repeats itself until it is cut off.
        "--top-p": "0.95",
        "--seed": "1",
        "--predict": "700",
    }
    words = [word for pair in options.items() for word in pair]
    os.execvp("llama-server", ["llama-server", "--offline", "--jinja", *words, *further])


if __name__ == "__main__":
    main()
