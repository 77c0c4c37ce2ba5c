variable "data" {
  description = "The folder for the database and its backups"
  default     = "/tmp/trueup-stack"
}

# It runs once, and again whenever the schema below changes.
job "migrate" {
  type = "batch"

  group "migrate" {
    task "migrate" {
      driver = "raw_exec"

      config {
        command = "python3"
        args    = ["local/migrate.py", var.data]
      }

      template {
        destination = "local/migrate.py"
        data        = <<-PYTHON
          import os, sqlite3, sys

          os.makedirs(sys.argv[1], exist_ok=True)
          sqlite3.connect(sys.argv[1] + "/shop.db").executescript("""
              CREATE TABLE IF NOT EXISTS products (name TEXT PRIMARY KEY);
              INSERT OR IGNORE INTO products VALUES ('level'), ('plumb line'), ('square');
          """)
        PYTHON
      }

      resources {
        memory = 64
      }
    }
  }
}
