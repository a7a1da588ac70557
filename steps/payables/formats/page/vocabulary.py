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

_HARMLESS = """
keep retain records record files file enclosed attached available request requested write writing ask let know tell
reach directed direct addressed regarding concerning about anything something may might would could should shall were
was being it them you us me my hope enjoy enjoyed glad happy pleased kind best warm many much very always continued
loyalty trust custom business opportunity serve serving working partner year years since est established quality family
local friendly professional solutions systems technology closed public weekends monday tuesday wednesday thursday friday
saturday sunday mon fri am pm between during except daily reported notified checked inspected inspect signed sign
arrival arrived sent send sends handed driver courier post road air sea ground express standard main our depot store
shop plant dock gate door box boxes carton cartons unit units piece pieces kg ordered placed confirmed confirmation
completed finished installed fitted maintained repaired tested supplied manufactured subject apply applies applicable
govern governed according accordance agreed stated printed overleaf reverse back found find read view download portal
link online england wales scotland ireland united kingdom states incorporated limited number numbers authorised
authorized regulated otherwise unless where made must need needs think before print printing paper mm cm km export parts
carry carries months risk passes christmas easter consider protect correspondence person manager desk sales manage
managing employee january february march april june july august september october november december look forward looking
choosing owned operated run proud proudly trusted leading specialist specialists supplies makers maker condition order
good bespoke returnable exchanged restocking prior written consent authorisation authorization inspection transit
immediately discrepancies discrepancy defects defect faults errors omissions excepted enquiries control office offices
open hours catalogue catalog range offers news latest safety data sheet sheets manual instructions serial batch lot
handled care fragile upright dry cool recycled recyclable packaging paperless electronic electronically automatically
signature required engineer technician site visit attended attendance weekly monthly annual contract agreement policy
dispatched despatched shipped delivered picked packed prepared raised entered processed served truck van freight parcel
tracked overnight next same morning afternoon time times zone insured member members accredited certified compliant
comply complies conform conforms regulations customers clients people community support supporting feedback rate review
like love welcome wish wishes leave just give proof sample notify five seven eight ten fourteen thirty downloaded
timesheet timesheets sir sirs madam

vielen besten herzlich vertrauen zusammenarbeit treue gute guten angenehme weitere weiterhin wunschen hoffen freundliche
zufrieden erreichen wenden melden rufen schreiben finden konnen kann mochten gern jederzeit montag dienstag mittwoch
donnerstag freitag samstag geschlossen bewahren aufbewahren aufzubewahren jahre wurde wurden sofern soweit anders
ausschließlich allgemeinen allgemeine gilt gultig maschinell elektronisch erstellt unterschrift per zwischen ubergabe
ruckgabe vormals ehemals geliefert bestellt prufen gepruft anzuzeigen schriftlich verpflichtet gesellschaft eingetragen
genehmigt anerkannt dieses diesem diesen januar februar marz mai juni juli oktober dezember funf zehn jahren monate
woche wochen werktagen transportschaden schaden beanstandungen zusteller spediteur frachtfuhrer unverzuglich umgehend
sofortige ware artikel verpackung gefahr risiko kunden ausdrucklich vereinbart vereinbarung zugrunde liegen liegt
einsehbar internet homepage webseite website besuchen offnungszeiten geschaftszeiten telefonisch personlich team
zustandig steht ansprechpartner qualitat seit familienbetrieb fachbetrieb meisterbetrieb partner gesetzlich gesetzlichen
aufbewahrungspflicht aufbewahrungsfrist privatpersonen schone frohe feiertage weihnachten jahr danken bedanken
entgegengebrachte entgegengebrachtes erfolgt erfolgte versendet ausgeliefert abgeholt montiert durchgefuhrt terminen
folgenden nachfolgend nachfolgenden aufgefuhrten aufgefuhrte vorstehenden genannt siehe anbei beigefugt ruckseite damen
herren rucksendungen vorheriger absprache

affaire dossier intracommunautaires confiance remercions fidelite restons disposition contacter joindre appeler ecrire
conserver conservez lundi mardi mercredi jeudi vendredi samedi disponibles disponible demande site appliquent applique
soumis soumises effectuee effectue realise realises signalee doit doivent etre peut peuvent bien bonne salutations
distinguees commercial societe janvier fevrier mars avril juin juillet aout septembre octobre novembre decembre
marchandises voyagent risques perils destinataire litige litiges contestation releve competence competent tribunal
commerce seul attribution juridiction cas delai heures ouvert ouverts bureaux bureau service equipe notre plaisir servir
bientot agreer sinceres cordialement qualite depuis entreprise familiale transporteur reserves formulees verifier colis
etat consultables internet verso adresse adresser adressee renseignement renseignements information informations aucune
sera admise dela huit quinze trente pieces main oeuvre œuvre ans comptabilite contactez franco

verzonden bedankt aankoop over deze vertrouwen bestelling samenwerking graag opnemen bellen mailen bereikbaar maandag
dinsdag woensdag donderdag vrijdag zaterdag bewaar bewaren administratie toepassing algemene gedeponeerd ingeschreven
vinden vindt gemeld worden wordt dienen dient kunnen hebt mocht vriendelijke geleverd uitgevoerd leveringen diensten
januari februari maart mei augustus dank gestelde werkdagen tot uur openingstijden kantoor klantenservice kamer
koophandel rechtbank geschillen nederlands recht goederen risico koper transport controleer controleren direct
schriftelijk melden sinds kwaliteit familiebedrijf fijne prettige dag feestdagen ziens hopen zien dienst staan klaar
helpen informatie website bezoek kijk meer verzoek toegezonden achterzijde volgens hierbij brengen volgende huis franco
acht veertien
"""
HARMLESS = frozenset(_HARMLESS.split())
"""What a sentence on another subject may say besides. The rule for `ROUTINE` holds here too."""

SET_PHRASE = re.compile(
    r"thank(?:s| you)(?: for your (?:business|order|custom|prompt payment)|\W*$)|\b(?:be"
    r"|is) (?:paid|received|settled|made)"
    r"(?= (?:within|by|to|in|payable))|(?:(?:up)?on|of) receipt|no later than|ohne (?:abzug|abschlag)|without deduction"
    r"|mit dieser rechnung(?=.* berechne)|this invoice (?:covers|is for)|computer.generated"
    r"|(?:was |is )?generated electronically|(?:valid )?without (?:a )?signature|nur(?= innerhalb)"
    r"|do not hesitate|(?<=us )dollars"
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
"""Routine as a whole, though not word by word."""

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
"""The subject of payment, whatever is said of it."""
BANK = re.compile(
    r"\b(?:\w*bank|banq|banc[ao]|account(?!s\b)|acct|a/c|kto|giro|(?!skonto)\w*konto|compte"
    r"|\w*rekening|cuenta|conto|iban)\w*"
)
DOCUMENT = re.compile(r"\b(?:(?:invoice|bill)(?! to\b)|rechnung|facture|factuur|factura|fattura|documento?|dokument)\b")
STATE = re.compile(
    r"cop(?:y|ie|ia)|kopie|dupli[ck]a\w*|zweitschrift|reprint\w*|draft|entwurf|brouillon|concept"
    r"|borrador|bozza|specimen"
    r"|pro ?forma|preliminary|provisional|vorlaufig\w*|cancel\w*|void\w*|storn\w*|an+ul+[aeé]\w*"
    r"|vervallen|ungultig|invalid"
    r"|withdrawn|supersede\w*|replace[sd]|ersetzt|remplace|vervangt|\w*korrektur|corrected|revised"
    r"|amended|error|disput\w*"
    r"|ignore|disregard|reminder|\w*mahnung|rappel|herinnering|already|bereits|deja|reeds|instead|changed|moved|nothing"
    r"|geandert|gewijzigd|free|gratis|kostenlos|gratuit\w*|half|halfte|helft|moitie|instal+ments?|raten|thirds?|drittel|tiers|derde|only|nur|niet"
    r"|ersatz\w*|not|nicht|statement|new|neue[nrs]?|nieuwe?|nouve(?:au|lle)s?"
)
"""What says that a document is not to be paid as it stands. No subject, label or place makes such a word harmless."""
TERMS = re.compile(r"\b(?:terms?|amount|total|due|betrag|summe|bedingung|ziel|montant|conditions|bedrag|termijn)")
CURRENCY = re.compile(r"currency|wahrung|devise|monnaie|valuta|munteenheid|moneda|divisa")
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
    r"\b(?:late|overdue|past due|interest|penalt|verzug|rucklastschrift|retard|penalit|indemnit|rente|demora|mora\b"
    r"|property|ownership|title|eigentum|propriete|eigendom|propiedad|proprieta|capital|kapital|stammkapital"
    r"|franco de port|free shipping|we accept|accepted|accepte|modes? de reglement|pouvez regler"
    r"|ignore this if|disregard this if)"
)
"""Standing terms that leave this payment as it is: late fees, retention of title, share capital, ways to pay."""
ENQUIRY = re.compile(
    r"question|correspond|quer(?:y|ies)|[ei]nquir|fragen|einwande|vragen|terugvinden|pregunta|domande"
    r"|(?:keep|retain) this|bewahren|conserve[rz]|bewaar"
)
OTHER_SUBJECT = re.compile(
    rf"{ENQUIRY.pattern}"
    # Greetings and contact.
    r"|thank|dank|merci|gracias|grazie|regards|sincerely|gru[ßs]|groet|dear|geehrte|cordial|signat|pleasure|appreciate"
    r"|choosing|look forward|freuen|welcome|season|holiday|feedback|review|newsletter|follow us"
    r"|visit|besuch|contact|kontakt"
    r"|ansprech|bearbeiter|support|\bhelp|hotline|tele[fp]|\b(?:tel|fax|phone|mobile?)\b|opening"
    r"|\bhours|\buhr\b|horaire"
    r"|offnungs|openings"
    # The goods, and how they travel.
    r"|deliver|\bship|dispatch|carrier|tracking|pack(?:ag|ing|ed)|pallet|weight|origin\b|made in|warehouse|\bstock"
    r"|liefer|versand|verpack|gewicht|livr[ae]|expedi|emballage|lever(?:ing|d)|verzend|pakbon|entrega|consegna"
    r"|warrant|garant|returns?\b|retour|claims?\b|shortage|damage|complain|reklam|reclam|klacht|certifi|zertifi"
    r"|\bworks?\b|carried|performed|provided|supplied|erbracht|ausgefuhrt|leistung|prestation|werkzaam|period|zeitraum"
)
"""What a sentence may be about, if it has few unknown words besides, and none on the payment or the document."""
FORMALITY = re.compile(
    r"\b(?:bic|swift)\b|bank|sparkasse|reason|motif|suite a|\bgrund\b|\bdeemed|gelten|\bfrist"
    r"|regist|director|geschaftsf|vorstand|aufsichtsrat|inhaber|gericht|\bsitz\b|siege|gerant"
    r"|\b(?:hr[ab]|rcs|kvk|ape|naf)\b"
    r"|sire[tn]|trading|member|licen[cs]|conditions|bedingungen|\bagb\b|\bcgv\b|voorwaarden"
    r"|jurisdiction|\blaws?\b|privacy"
    r"|datenschutz|copyright|\(c\)|e ?& ?oe|environment|umwelt|recycl|\b(?:vat|tax|ustg?\b|tva|btw|iva\b)|steuer"
    r"|zugferd|factur-x|peppol|version|attachments|anlagen|unterlagen|annexes|bijlagen"
)
"""The firm, the law and the format. Such a sentence may have any number of unknown words."""
IN_A_CLAUSE = re.compile(
    r"pa(?:y|ie|g[ao])\w*|paid|due|balances?|charged|received|funds|cards?|credit|che(?:ck|que)s?|\w*zahlung\w*|regle\w+"
    r"|\w*betaling"
    r"|forderungen|rucklastschrift"
)
"""The words about payment that such a clause may have."""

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
CITATION = re.compile(r"(?:§|\b(?:art(?:i[ck]\w+|\.)|section|directive|richtlinie|zugferd|factur-x)) ?\d")
"""Of a law or a standard."""
ADJUSTMENT = re.compile(
    r"discount|rabatt|nachlass|abschlag|zuschlag|basisbetrag|fracht|freight|shipping|remise|korting"
)
CARRIED = re.compile(r"forward|[bc]/f|ubertrag|report|transport|suma y sigue|riporto")
PERIOD = re.compile(r"\bterms?\b.* \d+ days\W*$")
OTHER_PAYEE = "payee abweichender zahlungsempfanger beneficiaire"
"""Labels for one that the XML names. Its account is checked like any other."""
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


def is_harmless(word: str) -> bool:
    return word in HARMLESS or bool(OTHER_SUBJECT.search(word) or FORMALITY.search(word))


def payment_words(said: str) -> list[str]:
    """Those that are not routine."""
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
