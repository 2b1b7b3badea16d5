"""Term-at-a-time block-max MaxScore (Turtle and Flood, 1995; Chakrabarti, Chaudhuri and Ganti, 2011)."""
