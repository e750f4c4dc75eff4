"""Works out what every trip of every block decides, and where its global accesses go, without walking them."""
