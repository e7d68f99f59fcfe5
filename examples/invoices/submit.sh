#!/usr/bin/env bash
# Submits 40 invoices, and prints their jobs' ids. One customer has most of them, and holds up neither of the others.
set -euo pipefail
fnfleet=${FNFLEET:-bin/fnfleet}

send() { echo "$1 $2" | "$fnfleet" submit send-invoice --key "$1" --label run=monthly "${@:3}"; }

for number in {1..34}; do send acme "$number"; done
for number in {35..39}; do send globex "$number"; done
send initech 40 --priority high
