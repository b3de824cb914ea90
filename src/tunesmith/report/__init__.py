"""The HTML page that shows how tuning went. `charts` and `page` need the `report` extra."""
