"""The settings of an index, and the parsing of JSON objects into batches of validated documents."""
