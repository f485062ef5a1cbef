global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: callmend
    # Each replica has its own counters, so scrape every address that the name has.
    dns_sd_configs:
      - names: [callmend]
        type: A
        port: 8787
        refresh_interval: 10s
