"""Reads what /metrics exports."""

from prometheus_client.parser import text_string_to_metric_families


def samples(body):
    return [sample for family in text_string_to_metric_families(body.decode()) for sample in family.samples]


def total(body, name, **labels):
    """The sum of the series of `name` that have these labels."""
    return sum(s.value for s in samples(body) if s.name == name and labels.items() <= s.labels.items())
