"""The counters, the log line and the audit record, all made from the events that a turn reports."""
