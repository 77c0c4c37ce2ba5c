description = "Where changes are tried"
