# As it stands, requests go to OpenAI or Anthropic with each client's own key. See docs/configuration.md.

# A replica that is told to stop finishes its requests first. Keep the grace periods in compose.yaml and
# kubernetes/callmend.yaml above this.
limits: {request: 15m}

# In a container, callmend listens beyond loopback. So it holds a provider's key, or executes tools, only for callers
# that it knows. The variables come from keys.env.
#
# upstreams:
#   - {url: "https://api.openai.com/v1", key_env: OPENAI_API_KEY}
# callers:
#   - {name: my-app, key_env: MY_APP_KEY}
