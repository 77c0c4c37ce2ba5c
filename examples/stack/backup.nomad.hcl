variable "data" {
  description = "The folder for the database and its backups"
  default     = "/tmp/trueup-stack"
}

job "backup" {
  type = "batch"

  periodic {
    crons            = ["0 3 * * *"]
    prohibit_overlap = true
  }

  group "backup" {
    task "backup" {
      driver = "raw_exec"

      config {
        command = "python3"
        args    = ["local/backup.py", var.data]
      }

      template {
        destination = "local/backup.py"
        data        = <<-PYTHON
          import sqlite3, sys

          copy = sys.argv[1] + '/backup-{{ timestamp "20060102-150405" }}.db'
          sqlite3.connect(sys.argv[1] + "/shop.db").backup(sqlite3.connect(copy))
          print("wrote", copy)
        PYTHON
      }

      resources {
        memory = 64
      }
    }
  }
}
