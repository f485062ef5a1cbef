default: allow
tools:
  send_email:
    rules: [{when: args.to == "nobody", action: approve}]
