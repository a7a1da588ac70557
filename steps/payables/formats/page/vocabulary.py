"""The words of a routine invoice, folded, in the six languages of the rules.

A word that is missing here causes a hold, never a payment. So `ROUTINE` must have no negation, nothing that says a
thing is done, new or different, and no name of another kind of document.
"""

import re
from functools import lru_cache

from steps.payables.formats.page.currencies import SIGN
from steps.payables.formats.page.dates import DATE
from steps.payables.formats.page.layout import fold
from steps.payables.formats.page.terms import DAYS, DISCOUNT

_ROUTINE = """
an and are as at be by each for from in is it its of on or our per the this to us we with within you your all above
below following please kindly make send include use using when via must should will can days day date dated number no nr
ref reference id code name details information info summary description item items qty quantity unit price rate amount
amounts prices total subtotal net gross tax vat gst sales invoice invoices related incoterm incoterms germany france
until immediate mail reg regulatory general bill billed billing ship shipping sold order purchase po customer client
supplier seller vendor buyer address contact phone tel fax email web page notes note terms conditions payment payments
pay payable due balance remit remittance instructions method methods bank banking account acct sort routing aba ach wire
transfer bacs eft bsb swift bic iban branch check checks cheque cheques currency issue issued original commercial final
upon strictly communication delivery services service goods charges registered office company registration project job
attn attention full exempt included excluded incl excl respect appreciate prompt promptly timely any so that if have has
end month eom after weeks quoting ensure show shown stated continued remarks comments message salesperson rep holder sum
discount freight handling taxable breakdown product products material materials labor labour hours work state city
country zip street sale website site online call team accounts department great nice good wonderful choosing shopping
again soon see visit which who what about there here they their been do does also more further such under into than then
these those every road suite floor correspondence value custom advice advices write

der die das den dem des ein eine einer und oder im am auf aus bis zum zur zu bei mit von vom fur nach ab wir sie ihnen
ihre ihr ihrer uns unser unsere unserer unseren ist sind bitte bitten innerhalb binnen tagen tage unten folgende
folgendes genannte angegebene angabe angeben geben unter uberweisen uberweisung bankuberweisung zahlen zahlbar zahlung
zahlungen fallig falligkeit sofort netto brutto rein betrag betrage rechnung handelsrechnung konto kontonr kto blz
bankverbindung bankverbindungen verwendungszweck referenz datum nummer seite kunde kunden kaufer verkaufer lieferant
bestellung auftrag lieferung leistung leistungen entspricht gemaß gemass laut erlauben stellen berechnen positionen typ
weitere codiert kategorie hinweis hinweise bemerkung bemerkungen betreff inhalt beschreibung art pos menge preis summe
summen ust mwst steuer bedingungen informationen daten ziel form weise empfanger anschrift adresse wahrung sepa
spatestens erhalt beleg positions aufschlusselung wird werden sich stehen gerne verfugung freundlichen es als auch durch
uber dieser diese haben hat wie sowie umsatz waren wert gesamt basis satz zuschlage abschlage rabatt ort zeit text
bestell liefer blatt nummern deutschland herzlichen besten stets immer obige untenstehende angegebenen genannten unserem
ihren begleichen

le la les de du un une et ou au aux en par pour sur sous dans nous vous votre vos notre nos est merci veuillez ci
dessous avant jours fin mois facture facturation paiement reglement regler payer virement bancaire bancaires banque
compte coordonnees rib mode modes echeance limite montant montants numero commande livraison designation ht ttc tva
reception marche liee immediat somme suivant collectee vente comptant rappeler indiquer ordre lors ce cette date
reference euros joindre sont ces qui que avec tout toute toutes generales mentionner compter

het een van op aan voor met naar wij uw ons onze te dagen graag gelieve verzoeken factuur bedrag betalen betaling
voldoen je jouw rekening onder vermelding ovv btw totaal klant termijn gegevens onderstaande bovenstaande onderstaand
debiteur zijn heeft neem dan ook kunt alle pagina blad bij vermelden binnen nummer datum overmaken na verzoek
vriendelijk vervaldatum inkooporder hartelijk opdracht nederland factuurdatum

el los las del al por para con su nuestra favor dias factura pago pagar forma emision transferencia bancaria cuenta
banco pedido importe fecha vencimiento cliente datos condiciones iva

il lo di da entro giorni gg fattura pagamento pagare bonifico bancario banca conto importo data scadenza modalita ordine
condizioni coordinate bancarie totale
"""
ROUTINE = frozenset(_ROUTINE.split())

SET_PHRASE = re.compile(
    r"thank(?:s| you)(?: for your (?:business|order|custom|prompt payment)|\W*$)|\b(?:be"
    r"|is) (?:paid|received|settled|made)"
    r"(?= (?:within|by|to|in|payable))|(?:(?:up)?on|of) receipt|no later than|ohne (?:abzug|abschlag)|without deduction"
    r"|mit dieser rechnung(?=.* berechne)|this invoice (?:covers|is for)|computer.generated"
    r"|(?:was |is )?generated electronically|(?:valid )?without (?:a )?signature|nur(?= innerhalb)"
    r"|bon de commande|do not hesitate|(?<=us )dollars"
    r"|(?:vielen )?dank fur ihren? (?:auftrag|bestellung|einkauf)|(?:tva|vat)[ \d%]* (?:acquittee|payee) sur les \w+"
    r"|(?:es bestehen )?(?:rabatt|entgeltminderung)\w*.{0,40}bonusvereinbarungen"
    r"|(?:pas d'|aucun |sans )escompte.*|escompte.*neant"
    r"|reverse charge|steuerschuldnerschaft des leistungsempfangers|btw verlegd|autoliquidation"
    r"|(?<=[a-z] )quot(?:e|ing)|over te maken|duty (?:un)?paid|droits (?:non )?acquittes|powered by \w+"
    r"|copy of our (?=terms|conditions)|credit control|(?:goods |items )?received in good \w+"
    r"|can(?:not| not) be returned"
    r"|in rekening(?=\W*$)|a nouveau|prepared by|zwei jahre|nicht anders angegeben"
    r"|new year|(?<=please )check(?= (?:all|the|your) )|wie folgt|suivie? par|fob \w+ point"
    r"|rechnung gemaß \w+|(?:per|to|with|laut|gemaß|selon|volgens) (?:\w+ )?(?:quot\w+|angebot|devis|offerte)"
)
"""Phrases that are routine as a whole, though not word by word."""

PAYMENT = re.compile(
    r"\b(?:\w*pa(?:y(?:s|ments?|able|ee|ing|pal|out)?|id)\b|remit|settle|ow(?:e[ds]?|ing)\b|due\b|balance|funds|money"
    r"|cash|che(?:ck|que)s?\b|lockbox|card\b|debit(?!eur|or)|credit"
    r"|charged|collect|deduct|less\b|deposit|retain(?! this)|retent|with[h]|offset|refund|waive|assign"
    r"|factor(?:ing|ed|s)?\b"
    r"|receiv|receipt|benefici|status|proceeds|wired?\b|transfer"
    r"|\w*zahl(?:ung|bar|en|t|e\b)|\w*uberw[ie]|beglich|begleich|abgebucht|abbuch|lastschrift|eingezogen|\w*einzug"
    r"|abg?e?tret"
    r"|forderung|regulier|einbehalt|verrechn|guthaben|abz[ug]|erhalten"
    r"|paie|paye[rsz]?\b|payee|regl[ée]|vire[rm]|vers[ée]|prelev|acquitt|solde|acompte|retenue|cede"
    r"|cession|creance|subrog"
    r"|affactur"
    r"|\w*beta+l|vold[oa]|overma|incass|afgeschreven|verreken|gecedeerd|vordering|ontvangen"
    r"|pag[aou](?!ina)|abon[ao]|cobr|ingres|domicili|retenc|bonifico|sald[oa]|addebit|riten|acconto|anticip)\w*"
)
"""Words about payment, whatever is said of it."""
BANK = re.compile(
    r"\b(?:\w*bank|banq|banc[ao]|\w*sparkasse|building society|credit union|account(?!s\b)|acct|a/c|kto|giro"
    r"|(?!skonto)\w*konto|compte|\w*rekening|cuenta|conto|iban)\w*"
)
BEARS_ON_PAYMENT = re.compile(
    rf"{BANK.pattern}|currency|wahrung|devise|monnaie|valuta|munteenheid|moneda|divisa"
    r"|\b(?:(?:invoice|bill)(?! to\b)|rechnung|facture|factuur|factura|fattura|documento?|dokument)\b"
)
"""Words about the bank, the currency or the document itself."""
OTHER_DOCUMENT = re.compile(
    r"(?:\w+ )?(?:order|quot\w+)(?: confirmation)?|(?:delivery|dispatch|advice) (?:note|docket)|packing \w+|\w+order"
    r"|bestellung|auftrag|lieferschein|angebot|(?:bon|bulletin) de \w+|devis|pakbon|\w*bon|offerte|albaran|pedido"
)
STATE = re.compile(
    r"cop(?:y|ie|ia)|kopie|dupli[ck]a\w*|zweitschrift|reprint\w*|draft|entwurf|brouillon|concept"
    r"|borrador|bozza|specimen"
    r"|pro ?forma|preliminary|provisional|vorlaufig\w*|cancel\w*|void\w*|storn\w*|an+ul+[aeé]\w*"
    r"|vervallen|ungultig|invalid"
    r"|withdrawn|supersede\w*|replace[sd]|ersetzt|remplace|vervangt|\w*korrektur|corrected|revised"
    r"|amended|error|disput\w*"
    r"|ignore|disregard|reminder|\w*mahnung|rappel|herinnering|already|bereits|deja|reeds|instead|changed|moved|nothing"
    r"|geandert|gewijzigd|free|gratis|kostenlos|gratuit\w*|half|halfte|helft|moitie|instal+ments?|raten|thirds?|drittel|tiers|derde|only|nur|niet"
    r"|altered|updated|different|ersatz\w*|not|nicht|statement|new|neue[nrs]?|nieuwe?|nouve(?:au|lle)s?"
)
"""What says that a document is not to be paid as it stands. No subject, label or place makes such a word harmless."""
TERMS = re.compile(r"\b(?:terms?|amount|total|due|betrag|summe|bedingung|ziel|montant|conditions|bedrag|termijn)")
INCURRED = re.compile(
    r"\b(?:ha(?:s|ve) been|was|were|now|accrued|you (?:may|have)|notice|wurden?|jetzt|angefallen\w*"
    r"|ont? ete|a ete|echus?|werd(?:en)?)\b"
)
"""What turns a standing term into something that has happened."""
MESSAGE = re.compile(
    r"\b(?:we|our|us|your?|please|this|these|now|until|not?|notice|all|wir|unser\w*|ihre?\w?|bitte"
    r"|diese\w?|jetzt|nicht|keine?"
    r"|alle|erst|nous|vous|[nv]otre|merci|cette|pas|sans|wij|onze?|uw?|graag|deze|geen|nuestr[ao]|su|esta|nostr[ao])\b"
    r"|(?<![\w.,/-])\d{2,3} (?:for|off|less|back|extra|more)\b"
)
"""What makes words a message to the reader, and no description of the work."""
REMARK = re.compile(
    r"notes?\b|notice|remark|comment|memo|message|important|nb\b|hinweis|bemerkung|achtung|remarque|opmerk"
)
"""Labels that leave their value to speak for itself."""

CLAUSE = re.compile(
    r"\b(?:late\b|overdue|past due|interest\b|penalt|verzug|rucklastschrift|retard|penalit|indemnit|rente|demora|mora\b"
    r"|property|ownership|title|eigentum|propriete|eigendom|propiedad|proprieta|capital|kapital|stammkapital"
    r"|franco de port|free shipping|we accept|accepted|accepte|modes? de reglement|pouvez regler"
    r"|ignore this if|disregard this if)"
)
"""Standing terms that leave this payment as it is: late fees, retention of title, share capital, ways to pay."""
ENQUIRY = re.compile(
    r"question|correspond|quer(?:y|ies)|[ei]nquir|fragen|einwande|vragen|terugvinden|pregunta|domande"
    r"|(?:keep|retain) this|bewahren|conserve[rz]|bewaar"
)
FORMALITY = re.compile(
    r"\b(?:bic|swift)\b|bank|sparkasse|reason|motif|suite a|\bgrund\b|\bdeemed|gelten|\bfrist"
    r"|regist|director|geschaftsf|vorstand|aufsichtsrat|inhaber|gericht|\bsitz\b|siege|gerant"
    r"|\b(?:hr[ab]|rcs|kvk|ape|naf)\b"
    r"|sire[tn]|trading|member|licen[cs]|conditions|bedingungen|\bagb\b|\bcgv\b|voorwaarden"
    r"|jurisdiction|\blaws?\b|privacy"
    r"|datenschutz|copyright|\(c\)|e ?& ?oe|environment|umwelt|recycl|\b(?:vat|tax|ustg?\b|tva|btw|iva\b)|steuer"
    r"|zugferd|factur-x|peppol|version|attachments|anlagen|unterlagen|annexes|bijlagen"
)
"""Words about the firm, the law or the format. Such a sentence may have any number of names."""
IN_A_CLAUSE = re.compile(
    r"pa(?:y|ie|g[ao])\w*|paid|due|balances?|charged|received|funds|cards?|credit|che(?:ck|que)s?|\w*zahlung\w*|regle\w+"
    r"|\w*betaling"
    r"|forderungen|rucklastschrift"
)
"""The words about payment that a standing term may have."""

OTHER_NUMBER = re.compile(
    r"\b(?:tel|phone|mobile?|cell|fax|call|hotline|[tfmp]\b(?= ?[:.])|vat|tax|[et]in\b|abn|acn|gst|ust|uid|mwst"
    r"|\w*steuer|tva|btw"
    r"|iva|[cn]if\b|fiscal|sire[tn]|rcs|rsc|kvk|hr[ab]|rea\b|\w*regist|reg\b|company|gln|gtin|ean\b|duns|isbn|weee"
    r"|eori|global"
    r"|customer|client|kunde|klant|debtor|vendor|supplier|lieferant|member|invoice|inv\b|\w*rechnung|factu|fattura"
    r"|credit note"
    r"|order|ord\b|p\.? ?o\b|bestell|auftrag|commande|pedido|ordine|quot|angebot|devis|offerte|contra[ct]|vertrag"
    r"|dossier|cost cent|kostenstelle"
    r"|deliver|liefer|livraison|pakbon|shipment|tracking|waybill|consign|job|proje[ck]t|ticket|case\b|policy"
    r"|licen[cs]e|meter"
    r"|seri[ae]|s/n|item|part\b|art\b|artikel|sku|lot\b|batch|ref\b|referen|communication|zeichen|verwendungszweck"
    r"|kenmerk|(?:referen|communication)[a-z ]*"
    r"|box|postfach|postbus|cedex|zip|england|wales|scotland"
    r"|leitweg|beleg|dokument|document|period|zeitraum|lief\b)\w*(?: \S+){0,2}$"
)
"""Labels of numbers that are plainly not accounts."""
NO_BANK_ACCOUNT = re.compile(
    r"(?:customer|client|your|kunden) ?(?:account|konto)|.*\b(?=(?:ref|reference|verwendungszweck|tel|phone|fax"
    r"|vat)(?: no| number)?$)"
)
BANK_CODE = re.compile(
    r"\b(?:sort|routing|aba|rtn|blz|bankleitzahl|bsb|transit|swift|bic|ifsc|clearing)(?: (?:code|number|no|nr))?$"
)
PAYEE = re.compile(r"(?:\b(?:to|use|into|an|auf|aan|naar|sur)|ordre de|payee|beneficia\w+|status) ?:?$")
"""The end of a label that takes its meaning from its value, such as "Pay to"."""
TAX = re.compile(r"\b(?:vat|tax|gst|ust|mwst|\w*steuer|tva|btw|iva)")
REASON = re.compile(r"reason|motif|suite a|\bgrund\b")
STANDARD = re.compile(r"zugferd|factur-x|xrechnung|peppol")
CITATION = re.compile(r"(?:§|\b(?:art(?:i[ck]\w+|\.)|section|directive|richtlinie)) ?\d")
ADJUSTMENT = re.compile(
    r"discount|rabatt|nachlass|abschlag|zuschlag|basisbetrag|fracht|freight|shipping|remise|korting"
)
CARRIED = re.compile(r"forward|[bc]/f|ubertrag|report|transport|suma y sigue|riporto")
NEW_PERIOD = re.compile(r"\bterms? ha(?:s|ve) changed to \d+ days\W*$")
OTHER_PAYEE = "payee abweichender zahlungsempfanger beneficiaire"
"""Labels for another payee whom the XML names. That payee's account is checked like any other."""
FORMERLY = frozenset({"formerly", "vormals", "ehemals", "anciennement", "voorheen"})
PREPAYMENT = frozenset({"advance", "deposit", "anzahlung", "acompte", "solde"})

_NOT_WORDS = re.compile(rf"{SIGN}|\S+@\S+|(?:www\.|https?:)\S+|\S*\d\S*|\S+[./](?:pdf|png|jpe?g|xml|csv)\b")


@lru_cache(maxsize=4096)
def words_of(said: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W\d_]{2,}", fold(_NOT_WORDS.sub(" ", said))))


@lru_cache(maxsize=4096)
def unknown_words(said: str) -> tuple[str, ...]:
    said = SET_PHRASE.sub(" ", DATE.sub(" ", fold(re.sub(SIGN, " ", said))))
    denied = ["no"] if re.search(r"\bno (?!de\b)[a-z]{2,}\b", said) else []
    return (*denied, *(word for word in words_of(said) if not _is_routine(word)))


def payment_words(said: str) -> list[str]:
    """The words about payment that are not routine."""
    return list(filter(PAYMENT.match, unknown_words(said)))


def is_standing_term(sentence: str) -> bool:
    said = fold(sentence)
    early = DISCOUNT.search(said) and (DAYS.search(said) or DATE.search(said) or re.search(r"skonto|escompte", said))
    # A few words and an amount, such as "Late fee 25.00", are a charge.
    return bool(early or (CLAUSE.search(said) and (words_of(said)[3:] or re.search("[ck]apital|accept|free", said))))


def _is_routine(word: str) -> bool:
    """German and Dutch join words, as in "Zahlungsziel"."""
    cuts = (cut for cut in range(4, min(len(word), 30) - 1) if {word[:cut], word[:cut].removesuffix("s")} & ROUTINE)
    return word in ROUTINE or any(word[cut:] == "nr" or (word[cut + 2 :] and _is_routine(word[cut:])) for cut in cuts)
