"""The syntax trees of rules, with their parsers and printers."""
