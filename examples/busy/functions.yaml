# Functions that do well and badly, for a look at the page. load.sh calls them.
apiVersion: fnfleet.dev/v1alpha1
kind: Function
metadata: {name: shout}
spec:
  protocol: stdio
  command: [tr, a-z, A-Z]
---
# It fails for one order in four.
apiVersion: fnfleet.dev/v1alpha1
kind: Function
metadata: {name: charge-card}
spec:
  protocol: stdio
  command:
    - sh
    - -c
    - |
      read -r order; echo "charging order $order" >&2; sleep 0.0$((order % 7 + 2))
      [ $((order % 4)) -ne 0 ] || { echo "the payment gateway answered 503" >&2; exit 1; }
      echo "order $order is paid"
---
# It gets more jobs than its two slots can take.
apiVersion: fnfleet.dev/v1alpha1
kind: Function
metadata: {name: render-report}
spec:
  protocol: stdio
  command: [sh, -c, 'read -r order; sleep 1.$((order % 9)); echo "report $order"']
  pods: {max: 1}
---
apiVersion: fnfleet.dev/v1alpha1
kind: Function
metadata: {name: checksum}
spec:
  protocol: stdio
  command: [cksum]
  cache: {ttl: 10s}
