variable "name" {
  default = "world"
}

# A batch job runs once, and again whenever it changes.
job "greet" {
  type = "batch"

  group "greet" {
    task "echo" {
      driver = "raw_exec"

      config {
        command = "/bin/echo"
        args    = ["hello, ${var.name}"]
      }

      resources {
        memory = 16
      }
    }
  }
}
