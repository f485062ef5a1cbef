"""One codec for each API. Only a codec knows its field names, and none does any I/O."""
