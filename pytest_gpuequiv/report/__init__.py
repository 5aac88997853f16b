"""One plain-data model of results, and its views."""
