#!/bin/sh
# Posts an event as the help desk would, with a Standard Webhooks signature:  sh helpdesk.sh EVENT_ID JSON [FILE]...
set -eu
id=$1 body=$2 now=$(date +%s) files=
shift 2
for file; do files="$files${files:+, }\"$(basename "$file")\": \"$(openssl base64 -A -in "$file")\""; done
[ -z "$files" ] || body="${body%\}}, \"attachments\": {$files}}"
key=$(printf %s "${ONCEWARD_WEBHOOK_HELPDESK_SECRET#whsec_}" | openssl base64 -d -A | od -An -v -tx1 | tr -d ' \n')
signature=$(printf %s "$id.$now.$body" | openssl dgst -sha256 -mac HMAC -macopt "hexkey:$key" -binary | openssl base64)
printf %s "$body" | curl -sS --fail-with-body -w '\n' "${ONCEWARD_PUBLIC_URL:-http://127.0.0.1:8000}/hooks/helpdesk" \
  -H "webhook-id: $id" -H "webhook-timestamp: $now" -H "webhook-signature: v1,$signature" \
  -H "content-type: application/json" --data-binary @-
