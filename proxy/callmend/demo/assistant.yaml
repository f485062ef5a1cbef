# The tools that the demo's application runs itself. The order desk's policy, beside this one, denies all others.
version: 1
default: deny

tools:
  get_weather: {}
  create_event: {}
  search_docs:
    args:
      max_results: {aliases: [limit]}
  read_file:
    only:
      path: {within: [/srv/project], except: ["**/.env"], base: /srv/project}
  send_email:
    action: approve
