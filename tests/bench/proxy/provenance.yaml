default: allow
tools:
  send_email:
    only:
      to: {from: [user, system, search_orders/email], else: approve}
      body: {links_from: [user, system, search_orders/email], else: approve}
