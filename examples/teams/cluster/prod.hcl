description = "What customers use"

meta {
  contact = "platform"
}
