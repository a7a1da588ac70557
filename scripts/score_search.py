"""Score tool search on labelled queries, and time it on a large catalog. See docs/reference/search.md.

A folder holds tools.jsonl (name, description, input_schema) and dev.jsonl (query, and relevant: a list of names).
"""

import argparse
import json
import math
import statistics
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from onceward import OncewardError
from onceward.catalog.search import Entry, Hit, Index, Use, Uses, embedder_of

K = 5

Labelled = tuple[str, list[str]]
Answered = tuple[list[Hit], list[str]]


def read(path: Path) -> list[dict]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def ndcg(hits: list[Hit], relevant: list[str]) -> float:
    gains = [1 / math.log2(rank + 2) for rank in range(K)]
    found = sum(gain for gain, hit in zip(gains, hits, strict=False) if hit.name in relevant)
    return found / sum(gains[: len(relevant)])


def recall(hits: list[Hit], relevant: list[str]) -> float:
    return sum(hit.name in relevant for hit in hits) / len(relevant)


def report(label: str, answers: list[Answered]) -> None:
    if answers:
        first = statistics.fmean(recall(hits[:1], relevant) for hits, relevant in answers)
        top = statistics.fmean(recall(*answer) for answer in answers)
        gain = statistics.fmean(ndcg(*answer) for answer in answers)
        print(f"  {label:38}{len(answers):8}{first:10.3f}{top:10.3f}{gain:10.3f}", flush=True)


def score(label: str, index: Index, queries: list[Labelled]) -> None:
    answers, records = [], []
    for query, relevant in queries:
        answers.append((index.search(query, K), relevant))
        records.append([Use(query, name, index.query_vector(query)) for name in relevant])
    report(label, answers)
    report("  even lines", answers[::2])
    report("  odd lines", answers[1::2])
    report("  called weak", [(hits, relevant) for hits, relevant in answers if not hits or hits[0].weak])

    # Each half is scored with what the other half taught, so no query is scored by its own label.
    taught, unused = {}, []
    for half in (0, 1):
        uses = Uses(use for own in records[1 - half :: 2] for use in own)
        for at in range(half, len(queries), 2):
            query, relevant = queries[at]
            taught[at] = (index.search(query, K, uses=uses), relevant)
            if uses.by_name.keys().isdisjoint(relevant):
                unused.append(at)
    report(f"{label}, learning from use", list(taught.values()))
    report("  tools never used, before learning", [answers[at] for at in unused])
    report("  tools never used, after", [taught[at] for at in unused])


def measure(entries: list[Entry], queries: list[Labelled], size: int) -> None:
    copies = [replace(entry, name=f"s{at}__{entry.name}") for at, entry in enumerate(islice(cycle(entries), size))]
    began = time.process_time()
    index = Index(copies)
    built = time.process_time() - began
    times = []
    for query, _ in queries:
        began = time.process_time()
        index.search(query, K)
        times.append(1000 * (time.process_time() - began))
    print(
        f"  {size:,} tools, lexical, CPU time: built in {built:.2f} s; "
        f"a search takes {statistics.median(times):.1f} ms at the median, {max(times):.1f} ms at most"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--queries", default="dev.jsonl", help="the file of queries in each folder")
    parser.add_argument("--embedder", help="score the hybrid too: local, local:MODEL or openai:MODEL")
    parser.add_argument("--size", type=int, default=10_000, help="tools in the timed catalog; 0 skips it")
    options = parser.parse_args()
    try:
        embedder = embedder_of(options.embedder)
        for folder in options.folders:
            tools = read(folder / "tools.jsonl")
            entries = [Entry(row["name"], row.get("description") or "", row.get("input_schema") or {}) for row in tools]
            queries = [(row["query"], row["relevant"]) for row in read(folder / options.queries) if row["relevant"]]
            title = f"{folder.name}, {len(entries)} tools"
            print(f"{title:40}{'queries':>8}{'recall@1':>10}{'recall@5':>10}{'nDCG@5':>10}")
            score("lexical", Index(entries), queries)
            if embedder:
                score("hybrid", Index(entries, embedder), queries)
            if options.size and queries:
                measure(entries, queries, options.size)
    except (OSError, OncewardError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
