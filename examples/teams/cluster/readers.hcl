namespace "prod" {
  policy = "read"
}
