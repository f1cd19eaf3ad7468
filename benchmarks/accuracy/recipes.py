TABLES = {}
Table = None
