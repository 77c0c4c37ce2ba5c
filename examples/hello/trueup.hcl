name = "hello"

job "clock" {
  after = ["greet"]
}
