# Sends an invoice through an API that fails one request in three, takes ten a second, and one at a time for each customer.
# docs/controls.md runs it.
apiVersion: fnfleet.dev/v1alpha1
kind: Function
metadata: {name: send-invoice}
spec:
  protocol: stdio
  retry: {max: 15, backoff: 200ms, maxBackoff: 2s}
  rate: 9/s
  perKey: {concurrency: 1, maxQueued: 1000}
  command:
    - sh
    - -c
    - |
      read -r customer number
      echo "::progress 0/1 sending invoice $number, attempt $FNFLEET_ATTEMPT" >&2
      status=$(curl --silent --output /dev/null --write-out '%{http_code}' --request POST \
        "http://localhost:8099/customers/$customer/invoices/$number")
      echo "the API answered $status" >&2
      case $status in
        200) echo "::progress 1/1 sent" >&2; echo "invoice $number went to $customer" ;;
        429) exit 75 ;; # not now: this spends no retry
        4??) exit 65 ;; # never: the request is wrong
        *) exit 1 ;;
      esac
