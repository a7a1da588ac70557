"""Draw receipts, upload each to a run, and see whether the model in ONCEWARD_MODEL reads its total."""

import io
import tempfile

from PIL import Image, ImageDraw, ImageFont

from onceward import Agent, Onceward

RECEIPTS = [
    {"Coffee": 4.50, "Sandwich": 8.25, "Cake": 5.10},
    {"Paper": 12.99, "Ink": 46.40},
    {"Taxi": 131.00, "Toll": 7.62},
]


def draw(items: dict[str, float]) -> bytes:
    image = Image.new("RGB", (512, 512), "white")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(40)
    pen.text((256, 50), "RECEIPT", "black", font, "mm")
    for line, (name, dollars) in enumerate([*items.items(), ("TOTAL", sum(items.values()))]):
        pen.text((40, 130 + 70 * line), name, "black", font)
        pen.text((472, 130 + 70 * line), f"${dollars:.2f}", "black", font, "ra")
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as home,
        Onceward([Agent("reader")], home=home, database_url="", blobs="") as app,
    ):
        for items in RECEIPTS:
            run = app.start("reader", "What is the total on this receipt?", files={"receipt.png": draw(items)}).wait()
            total, said = f"{sum(items.values()):.2f}", run.output or run.reason or ""
            print(f"{total}: {'right' if total in said else 'wrong'}, {said!r} ({run.usage.tokens:,} tokens)")


if __name__ == "__main__":
    main()
