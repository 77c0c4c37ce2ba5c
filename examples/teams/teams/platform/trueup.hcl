name = "platform"

environment "staging" {
  vars = { replicas = 1 }
}

environment "prod" {
  vars = { replicas = 1 }
}

job "gateway" {
  templatefile = "../../shared/service.nomad.tpl"
  vars         = { release = "3.7.1", settings = { log_level = "info" } }
}

job "login" {
  templatefile = "../../shared/service.nomad.tpl"
  vars         = { release = "2.6.0", settings = {} }
}

job "metrics" {
  templatefile = "../../shared/service.nomad.tpl"
  vars         = { release = "2.55.0", settings = {} }
}

job "alerts" {
  templatefile = "../../shared/service.nomad.tpl"
  vars         = { release = "0.27.0", settings = {} }
  after        = ["metrics"]
}

job "status-page" {
  templatefile = "../../shared/service.nomad.tpl"
  vars         = { release = "1.0.2", settings = {} }
}

job "webhooks-worker" {
  file = "../../shared/worker.nomad.hcl"
  vars = { queue = "webhooks" }
}

job "seed-accounts" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = null }
}

job "backup" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "0 0 * * *" }
}

job "restore-test" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "0 6 * * SUN" }
}

job "rotate-logs" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "10 0 * * *" }
}

job "renew-keys" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "0 7 1 * *" }
}

job "cost-report" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "0 8 * * FRI" }
}

job "audit-export" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "50 0 * * *" }
}
