import pytest

from onceward.web.console.prose import pieces


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See out/a.png, not out/b.png.", [("words", "See "), ("file", "out/a.png"), ("words", ", not out/b.png.")]),
        ("The report", [("words", "The report")]),
        ("my notes.txt", [("file", "my notes.txt")]),
        (
            "Run `ls` for `my notes.txt`",
            [("words", "Run "), ("code", "ls"), ("words", " for "), ("file", "my notes.txt")],
        ),
        ("SQL:\r\n\r\n    a\r\n      b\r\n\r\nEnd", [("words", "SQL:"), ("block", "a\n  b"), ("words", "End")]),
        ("```sql\nout/a.png\n\n<b>", [("block", "out/a.png\n\n<b>")]),
        ("- One\n\n    More of one", [("words", "- One\n\n    More of one")]),
        ("**[a](//b.example)**", [("words", "**[a](//b.example)**")]),
    ],
)
def test_code_and_files_are_set_apart_and_all_else_stays_as_written(text, expected):
    found = pieces(text, {"out/a.png", "report", "my notes.txt"})
    assert [(each.kind, each.text) for each in found if each.text] == expected
