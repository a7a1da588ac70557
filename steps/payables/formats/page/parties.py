"""Who the seller is. A name counts only where something on the page sets it apart from the buyer's."""

import re
from collections.abc import Iterator

from connectors.erp.normalization import loose
from steps.payables.formats.page.layout import Cell, Text, fold

_SELLER = re.compile(
    r"^(?:seller|supplier|vendor|(?:bill |invoice )?from|sold by|issued by|verkaufer|lieferant|rechnungs(?:er)?steller"
    r"|vendeur|fournisseur|emetteur|leverancier|verkoper|proveedor|emisor|vendedor|fornitore"
    r"|cedente(?: ?/ ?prestatore)?)(?: ?:|$)"
)
_BUYER = re.compile(
    r"^(?:(?:bill(?:ed)?|invoiced?|sold|ship|deliver) to|to|buyer|customer|client|(?:billing|shipping|delivery) address"
    r"|kaufer(?:/\w+)?|kunde|(?:abweichender )?(?:rechnungs|waren|leistungs|zahlungs)?empfanger|an|acheteur|facturee? a"
    r"|(?:rechnungs|liefer)(?:adresse|anschrift)|adresse de (?:facturation|livraison)|destinat(?:aire|ario)|klant|aan"
    r"|factuuradres|afleveradres|cliente|facturar a|cessionario(?: ?/ ?committente)?|spett(?:\.le|abile)\b:?)"
    r"(?: ?:|$|(?<=le) )"
)
_LEGAL_FORM = (
    r"g?GmbH(?: & Co\.? KG)?|GMBH|AG|KG|UG|OHG|GbR|e\.K\.|e\.V\.|Ltd\.?|LTD|Limited|LIMITED|LLC|LLP|Inc\.?|INC\.?"
    r"|a\.G\.|Corp\.?|Corporation|PLC|plc|B\.?V\.?|N\.?V\.?|V\.?O\.?F\.?|BVBA|SARL|S\.A\.R\.L\.?|Sàrl|SASU?|S\.A\.S\.?|EURL|S\.?A\.?"
    r"|S\.?L\.?U?\.?|S\.?[Rr]\.?[Ll]\.?|S\.?[Pp]\.?A\.?|S\.n\.c\.?|S\.a\.s\.?|AB|ApS|A/S|Oy"
)
COMPANY = re.compile(rf"(?:[^\W_][\w&'.+-]*,? (?:& )?){{1,6}}(?:{_LEGAL_FORM})(?=$|[ ,;])")
_BANK = re.compile(r"bank|banque|banc[ao]|sparkasse")
# What a firm prints about itself, and not about its customer.
_LETTERHEAD = re.compile(
    r"www\.|https?:|\b(?:iban|bic|kvk|hr[ab]|siret|siren|rcs|rea|capital[e]?|amtsgericht|geschaftsfuhrer|registered"
    r"|registro mercantil|company (?:no|number))\b"
)
_CONTACT = re.compile(r"\b(?:tel|telefon|phone|fax)\b|@")
_DELIVERY = re.compile(r"ship|deliver|liefer|livraison|aflever|waren")
_SITE = re.compile(r"(?:www\.|https?://(?!www\.))([a-z0-9-]{4,})\.")
_VAT = re.compile(
    r"(?<![a-z])(?:vat|ust|uid|mwst|umsatzsteuer|tva|btw|[cn]\.?i\.?f|(?:p\.? ?|partita )?iva|tax id)"
    r"(?:[ ./-]{0,3}(?:id(?:ent(?:ifikations)?)?|reg(?:istration)?|intra(?:com(?:munautaire)?)?|n[or°]|number|nummer))*"
)
_VAT_ID = re.compile(
    r"(?:CHE[ -]?\d{3}\.?\d{3}\.?\d{3}|[A-Z]{2}[ -]?[A-Z]{0,2}\d(?:[ .]?\d){6,11}(?:\.?[A-Z]{1,2}(?:\d\d)?)?"
    r"|[A-Z]-?\d{7}[\dA-Z]|\d{11})(?!\w)"
)
_POSTCODE = re.compile(
    r"\b\d{4,5} (?:[A-Z]{2} )?[A-Z][^\W\d]+|\b[A-Z]{2,3},? \d{4,5}\b|\b[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}\b"
)
_THEIRS = re.compile(r"\b(?:your|customer|buyer|client|ihre|kunden?|votre|uw|klant|cliente)\b")


def find_seller(text: Text) -> tuple[str | None, str | None]:
    """The seller's name and VAT id."""
    ours = [block for cell in text.cells if (block := _block(cell, _SELLER))]
    theirs = [block for cell in text.cells if (block := _block(cell, _BUYER))]
    buyer_cells = {cell for block in theirs for cell, _ in block}
    buyers = {loose(name) for block in theirs for name in _names_in(block)}
    billed = any(_BUYER.match(cell.folded) and not _DELIVERY.search(cell.folded) for cell in text.cells) and any(buyers)
    names = [name for block in ours for name in _names_in(block)] or list(_letterheads(text, buyer_cells, billed))
    distinct = {loose(name): name for name in reversed(names) if loose(name) not in buyers and len(name) <= 200}
    name = next(iter(distinct.values())) if len(distinct) == 1 else None
    for cell in text.cells:
        if (company := _company(cell)) and name and loose(company) != loose(name):
            buyer_cells.update(_until_next_party(cell, name))
    seller_cells = {cell for block in ours for cell, _ in block}
    found = [each for each in _vat_ids(text) if each[0] in seller_cells or each[0] not in buyer_cells]
    ids = {each for cell, each in found if cell in seller_cells} or {each for _, each in found}
    return name, ids.pop() if len(ids) == 1 and name else None


def party_cells(text: Text, seller: str | None) -> dict[Cell, bool]:
    """The names and addresses. True for a cell that is surely part of one: a name, or a line above the postcode."""
    cells: dict[Cell, bool] = {}
    for cell in text.cells:
        named = bool(seller and (seller in cell.text or (len(cell.text) > 3 and cell.text in seller)))
        block = [cell, *cell.column(6)]
        places = [at for at, each in enumerate(block) if _POSTCODE.search(each.text)]
        if named or COMPANY.match(cell.text) or _SELLER.match(cell.folded) or _BUYER.match(cell.folded):
            for at, each in enumerate(block):
                cells[each] = cells.get(each) or at <= (places[0] + 1 if places else 0)
        elif places and places[0] <= 4:
            cells.update({each: cells.get(each, False) for each in block[: places[0] + 2]})
    return cells


def _block(cell: Cell, heading: re.Pattern[str]) -> list[tuple[Cell, str]]:
    """The lines that this cell heads, if it is such a heading."""
    if not (match := heading.match(cell.folded)):
        return []
    if rest := cell.text[match.end() :].strip():
        first = [(cell, rest)]
    elif (
        (beside := cell.beside)
        and not (_SELLER.match(beside.folded) or _BUYER.match(beside.folded))
        and (not cell.below or (cell.text.endswith(":") and beside.left - cell.right < 60))
    ):
        first, cell = [(beside, beside.text)], beside
    else:
        first = []
    return [*first, *((each, each.text) for each in _until_next_party(cell))]


def _until_next_party(cell: Cell, seller: str | None = None) -> Iterator[Cell]:
    for each in cell.column(9):
        if _SELLER.match(each.folded) or _BUYER.match(each.folded) or (seller and seller in each.text):
            return
        yield each


def _names_in(block: list[tuple[Cell, str]]) -> list[str]:
    """The names in a block. A later company counts too, since the first line may be a person or a wrapped name."""
    if (name := _first_name(block)) is None:
        return []
    later = (COMPANY.match(line) for _, line in block[:4] if line != name)
    return [name] if COMPANY.match(name) else [name, *(match[0] for match in later if match)]


def _first_name(block: list[tuple[Cell, str]]) -> str | None:
    for before, (cell, line) in zip([None, *(cell for cell, _ in block)], block[:4], strict=False):
        if match := re.match(r"(?:name|nom|naam|nombre|denominazione|firma) ?: ?", fold(line)):
            between = before.row.next if before else None
            if between and cell.beside and any(each.below is cell.beside for each in between.cells):
                return None  # The name wraps, and its label stands beside the middle of it.
            return line[match.end() :] or (cell.beside.text if cell.beside else None)
        if ":" not in line and not (cell.beside and cell.beside.text.startswith(":")):
            company = COMPANY.match(line)
            name = company[0] if company and line[company.end() :][:1] == "," else line
            return name if re.match(r"[^\W\d]", name) and not re.search(r"\d{3}", name) else None
    return None


def _company(cell: Cell) -> str | None:
    match = COMPANY.match(cell.text)
    if not match or _BANK.search(fold(match[0])) or sum(word.islower() for word in match[0].split()) > 2:
        return None
    # "Rohstoff AG Salzgitter" goes on after its legal form.
    return cell.text if re.fullmatch(r"(?: [A-Z][^\W\d]+){1,2}", cell.text[match.end() :]) else match[0]


def _letterheads(text: Text, buyer_cells: set[Cell], billed: bool) -> Iterator[str]:
    """Names that stand with a firm's own particulars, or else the one company beside a labelled buyer."""
    cells = [cell for cell in text.cells if cell not in buyer_cells]
    sites = set(map(loose, _SITE.findall(text.folded)))
    companies = {cell: name for cell in cells if (name := _company(cell))}
    evident = [
        name
        for cell, name in companies.items()
        if any(_LETTERHEAD.search(each.folded) for each in (cell, *cell.column(6)))
        or re.match(r" ?[|•·●,-] .*\d{4}", cell.text[len(name) :])  # The sender's line over the address.
        or any(loose(name).startswith(site) for site in sites)
    ]
    named = [cell.text for cell in cells if loose(cell.text) in sites and cell.text[0].isupper()]
    topmost = [
        name
        for cell, name in companies.items()
        if cell.row.index == 0 and any(_CONTACT.search(each.folded) for each in cell.column(6))
    ]
    yield from evident or named or topmost or (companies.values() if billed else ())


def _vat_ids(text: Text) -> Iterator[tuple[Cell, str]]:
    for cell, values in text.labelled(_VAT):
        if not _THEIRS.search(cell.folded) and (match := next(filter(None, map(_VAT_ID.match, values)), None)):
            yield cell, re.sub(r"[ .-]", "", match[0])
