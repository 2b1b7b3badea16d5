"""The stages around retrieval: parsing, query rewriters and rescorers."""
