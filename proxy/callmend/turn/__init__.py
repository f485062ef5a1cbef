"""The loop of one turn: ask the model, judge its calls, and hand them to the ledger. It knows no store and no API."""
