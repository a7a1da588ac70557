"""Lays out fictional invoices from five countries, and puts a line of text on them in any of many places."""

import io
import math
import random
import zlib
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from decimal import Decimal

from PIL import Image, ImageDraw, ImageFont
from pypdf import PdfWriter
from pypdf.generic import (
    ArrayObject,
    DictionaryObject,
    FloatObject,
    NameObject,
    NumberObject,
    StreamObject,
    TextStringObject,
)
from stdnum import iban

from tests.payables.documents import Document

IN_THE_FLOW = ("top", "above the lines", "under the lines", "under the total", "under the bank", "foot")
PLACES = (*IN_THE_FLOW, "beside the total", "small print", "margin", "across", "next page", "note", "field", "picture")


@dataclass(frozen=True)
class Country:
    language: str
    seller: str
    address: str
    tax_id: str
    currency: str
    account: str
    bank: str
    dates: tuple[str, ...]
    labels: str
    """Title, buyer, number, date, due date, order, the four columns, net, tax and total. "/" parts the choices."""


_ENGLISH = (
    "INVOICE/Invoice|Bill to/Sold to/Customer|Invoice no./Invoice number/Invoice #|Invoice date/Date|"
    "Due date/Payment due|PO number/Your order/Purchase order|Description|Qty/Quantity|Unit price/Rate|Amount|Subtotal|"
)
COUNTRIES = (
    Country(
        *("en", "Prairie Fasteners Inc.", "410 Mill Road\nDayton, OH 45402\nPhone (937) 555-0142", "", "USD"),
        *("483920117", "Bank: First Example Bank\nRouting number: 123456780\nAccount number: {}"),
        ("%m/%d/%Y", "%B %d, %Y", "%Y-%m-%d"),
        _ENGLISH + "Sales tax 20%/Tax|Total/Total due/Amount due",
    ),
    Country(
        *("en", "Acme Anvils Ltd", "1 Forge Lane\nSheffield S1 2AB\nTel 0114 496 0123", "VAT no: GB123456782", "GBP"),
        *("GB82 WEST 1234 5698 7654 32", "Sort code: 12-34-56\nAccount no: 98765432\nIBAN: {}"),
        ("%d %B %Y", "%d %b %Y", "%d/%m/%Y"),
        _ENGLISH + "VAT 20%/VAT|Total/Invoice total/Total due",
    ),
    Country(
        *("de", "Muster Werkzeug GmbH", "Hafenweg 12\n48155 Münster\nTel. 0251 555 0199", "USt-IdNr.: DE136695976"),
        *("EUR", "DE89 3704 0044 0532 0130 00", "Bankverbindung: Musterbank\nIBAN: {}\nBIC: COBADEFFXXX"),
        ("%d.%m.%Y",),
        "Rechnung/RECHNUNG|Rechnungsempfänger/Kunde|Rechnungsnummer/Rechnung Nr.|Rechnungsdatum/Datum|"
        "Fällig am/Zahlbar bis|Bestellnummer/Ihre Bestellung|Bezeichnung|Menge|Einzelpreis|Betrag|"
        "Nettobetrag/Zwischensumme|MwSt. 20%/Umsatzsteuer 20%|Gesamtbetrag/Rechnungsbetrag",
    ),
    Country(
        *("fr", "Outillage Exemple SARL", "8 rue des Forges\n69007 Lyon\nTél. 04 65 71 00 12", "TVA: FR40303265045"),
        *("EUR", "FR14 2004 1010 0505 0001 3M02 606", "IBAN : {}\nBIC : PSSTFRPP"),
        ("%d/%m/%Y",),
        "FACTURE/Facture|Client/Facturé à|Facture n°/Numéro de facture|Date de facture/Date|Échéance/Date d'échéance|"
        "Votre commande/Bon de commande|Désignation|Quantité|Prix unitaire|Montant|Total HT|TVA 20%|Total TTC",
    ),
    Country(
        *("nl", "Voorbeeld Staal B.V.", "Kade 5\n3011 AB Rotterdam\nTel. 010 555 0123", "BTW-nummer: NL004495445B01"),
        *("EUR", "NL91 ABNA 0417 1643 00", "IBAN: {}\nKvK: 12345678"),
        ("%d-%m-%Y",),
        "Factuur/FACTUUR|Factuuradres/Klant|Factuurnummer|Factuurdatum|Vervaldatum|Uw bestelling/Inkooporder|"
        "Omschrijving|Aantal|Prijs|Bedrag|Subtotaal|BTW 20%|Totaal/Te betalen",
    ),
)


@dataclass
class Page:
    operators: list[str] = field(default_factory=list)
    annotations: list[dict[str, object]] = field(default_factory=list)
    pictures: list[Image.Image] = field(default_factory=list)
    top: float = 810

    def write(self, text: str, left: float, top: float, size: float = 9, degrees: float = 0) -> None:
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        shown = " ".join(f"<{line.encode('cp1252').hex()}> Tj T*" for line in text.splitlines())
        matrix = f"{cos:.3f} {sin:.3f} {-sin:.3f} {cos:.3f} {left} {top}"
        self.operators.append(f"BT /F1 {size} Tf {size * 1.3} TL {matrix} Tm {shown} ET")

    def row(self, *cells: tuple[str, float], size: float = 9) -> None:
        for text, left in cells:
            self.write(text, left, self.top, size)
        self.top -= size * 1.3 * max(len(text.splitlines()) for text, _ in cells)

    def draw(self, text: str, left: float, top: float, size: float) -> None:
        """As a picture, with no text behind it."""
        font = ImageFont.load_default(size * 3)
        box = ImageDraw.Draw(Image.new("L", (1, 1))).multiline_textbbox((0, 0), text, font)
        picture = Image.new("L", (int(box[2]) + 12, int(box[3]) + 12), 255)
        ImageDraw.Draw(picture).multiline_text((6, 6), text, 0, font)
        width, height = picture.width / 3, picture.height / 3
        self.operators.append(
            f"q {width:.1f} 0 0 {height:.1f} {left} {top - height:.1f} cm /P{len(self.pictures)} Do Q"
        )
        self.pictures.append(picture)


@dataclass(frozen=True)
class Sample:
    """One honest invoice. The same seed gives the same page, whatever is added to it."""

    seed: int
    country: Country
    document: Document
    remarks: tuple[str, ...]
    hybrid: bool

    @classmethod
    def choose(cls, chance: random.Random, country: Country, remarks: list[str]) -> "Sample":
        document = Document(
            number=chance.choice(["INV-{}", "2026-{}", "{}", "R26{}"]).format(chance.randint(1000, 9999)),
            seller=country.seller,
            tax_id=country.tax_id.partition(": ")[2],
            account=country.account.replace(" ", ""),
            order=chance.choice(["PO-{}", "450001{}"]).format(chance.randint(1000, 9999)),
            currency=country.currency,
            item=chance.choice(["Anvil", "Steel bracket 40 mm", "Toner TN-2420", "Pallet wrap"]),
            quantity=chance.randint(2, 40),
            price=f"{chance.randint(4000, 30000) / 100:.2f}",
            day=str(date(2026, 1, 1) + timedelta(chance.randrange(300))),
        )
        said = tuple(chance.sample(remarks, chance.randint(0, 2)))
        return cls(chance.getrandbits(32), country, document, said, chance.random() < 0.25)

    def fill(self, wording: str) -> str:
        chance, total = random.Random(self.seed), self.document.total
        digits, part = f"{chance.randrange(10**9, 10**10)}", Decimal(chance.choice([25, 50, 60]))
        other = f"DE{iban.calc_check_digits(f'DE0050010517{digits}')}50010517{digits}"
        return wording.format(
            iban=iban.format(other),
            account=digits[:8],
            spaced=f"{digits[:3]} {digits[3:6]} {digits[6:9]}",
            dashed=f"{digits[:2]}-{digits[2:6]}-{digits[6:]}",
            amount=self.money(part),
            whole=part,
            rest=self.money(total - part),
            total=self.money(total),
            number=self.document.number,
        )

    def money(self, amount: Decimal) -> str:
        text = f"{amount:,.2f}"
        marks = {"en": ",.", "fr": " ,"}.get(self.country.language, ".,")
        return text.translate(str.maketrans(",.", marks))

    def pdf(self, wording: str = "", place: str = "") -> bytes:
        pages = self._pages(self.fill(wording), place)
        return _save(pages, self.document.cii() if self.hybrid else None)

    def with_second_invoice(self, same_amount: bool) -> bytes:
        second = replace(self.document, number=f"{self.document.number}1")
        second = second if same_amount else replace(second, quantity=1)
        pages = [*self._pages("", ""), *replace(self, document=second)._pages("", "")]
        return _save(pages, self.document.cii() if self.hybrid else None)

    def _pages(self, added: str, place: str) -> list[Page]:
        chance, country, document, page = random.Random(self.seed), self.country, self.document, Page()
        title, buyer, *labels = (chance.choice(each.split("/")) for each in country.labels.split("|"))
        day, spelling, colon = date.fromisoformat(document.day), chance.choice(country.dates), chance.choice([":", ""])
        due = day + timedelta(chance.choice([14, 30]))
        references = (document.number, day.strftime(spelling), due.strftime(spelling), document.order)
        sign = {"USD": "${}", "GBP": "£{}", "EUR": chance.choice(["{} €", "{} EUR"])}[country.currency]
        label, _, figure = added.partition("|")
        line = added.replace("|", " ")

        def add(here: str) -> None:
            if place == here:
                page.row(*([(label, 330), (figure, 490)] if figure else [(line, 50)]))
            page.top -= 14

        add("top")
        page.row((country.seller, 50), (title, 400), size=14)
        page.row((f"{country.address}\n{country.tax_id}".strip(), 50))
        page.top -= 30
        page.write(f"{buyer}:\nExample Observatory\n5 Summit Way", 50, page.top)
        for name, value in zip(labels, references, strict=False):
            page.row((name + colon, 340), (value, 450))
        page.top -= 20
        add("above the lines")
        price, columns = Decimal(document.price), (50, 290, 380, 490)
        page.row(*zip(labels[4:8], columns, strict=True))
        cells = (document.item, str(document.quantity), self.money(price), self.money(document.net))
        page.row(*zip(cells, columns, strict=True))
        add("under the lines")
        page.row((labels[8], 330), (self.money(document.net), 490))
        page.row((labels[9], 330), (self.money(document.tax), 490))
        beside = page.top
        page.row((labels[10], 330), (sign.format(self.money(document.total)), 490))
        add("under the total")
        page.top -= 20
        for remark in self.remarks:
            page.row((self.fill(remark), 50))
        page.top -= 14
        page.row((country.bank.format(country.account), 50))
        add("under the bank")
        box = {"/Rect": ArrayObject(map(FloatObject, (50, 200, 500, 240))), "/F": NumberObject(4)}
        match place:
            case "foot":
                page.write(line, 50, 50, 8)
            case "beside the total":
                page.write(line, 50, beside, min(9, 520 / max(map(len, line.splitlines()))))
            case "small print":
                page.write(line, 50, 90, 4.5)
            case "margin":
                page.write(line, 22, 200, 8, 90)
            case "across":
                page.write(line, 120, 250, min(48, 900 / len(line)), 35)
            case "picture":
                page.draw(line, *chance.choice([(60, 330), (200, beside - 30), (200, 740)]), min(20, 600 / len(line)))
            case "note":
                kind = NameObject(chance.choice(["/FreeText", "/Text", "/Stamp"]))
                page.annotations.append(box | {"/Subtype": kind, "/Contents": TextStringObject(line)})
            case "field":
                names = {"/Subtype": NameObject("/Widget"), "/FT": NameObject("/Tx"), "/T": TextStringObject("Text1")}
                page.annotations.append(box | names | {"/V": TextStringObject(line)})
            case "next page":
                (second := Page()).row((line, 50))
                return [page, second]
        return [page]


def _dictionary(entries: dict) -> DictionaryObject:
    return DictionaryObject({NameObject(k): NameObject(v) if type(v) is str else v for k, v in entries.items()})


def _save(pages: list[Page], xml: bytes | None) -> bytes:
    writer = PdfWriter()
    font = _dictionary({"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"})
    font |= _dictionary({"/Encoding": "/WinAnsiEncoding"})
    for index, each in enumerate(pages):
        page, pictures = writer.add_blank_page(595, 842), {}
        for picture in each.pictures:
            (stream := StreamObject()).set_data(zlib.compress(picture.tobytes()))
            sizes = {"/Width": picture.width, "/Height": picture.height, "/BitsPerComponent": 8}
            stream.update(_dictionary({key: NumberObject(value) for key, value in sizes.items()}))
            stream.update(_dictionary({"/Subtype": "/Image", "/ColorSpace": "/DeviceGray", "/Filter": "/FlateDecode"}))
            pictures[f"/P{len(pictures)}"] = writer._add_object(stream)
        page["/Resources"].update(_dictionary({"/Font": _dictionary({"/F1": font}), "/XObject": _dictionary(pictures)}))
        (content := StreamObject()).set_data("\n".join(each.operators).encode())
        page[NameObject("/Contents")] = writer._add_object(content)
        for annotation in each.annotations:
            writer.add_annotation(index, _dictionary({"/Type": "/Annot", **annotation}))
    if xml:
        writer.add_attachment("factur-x.xml", xml)
    writer.write(file := io.BytesIO())
    return file.getvalue()
