"""Tables of readings, as engineers and their spreadsheets save them."""
