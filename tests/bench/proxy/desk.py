"""The write that the benchmark's policy executes. It does no work, so that only callmend's share is measured."""


def create_ticket(query: str, max_rows: int, status: str, tags: list[str]) -> dict:
    return {"opened": query}
