# Every call is repaired, validated and allowed. See docs/policy-guide.md, and policies/ for ready ones.
version: 1
default: allow
