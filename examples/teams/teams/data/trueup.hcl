name      = "data"
max_prune = 2

environment "staging" {
  vars = { replicas = 1 }
}

environment "prod" {
  vars = { replicas = 1 }
}

job "schemas" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = null }
}

job "ingest" {
  templatefile = "../../shared/service.nomad.tpl"
  vars         = { release = "4.2.0", settings = { batch_size = 500 } }
  after        = ["schemas"]
}

job "reports" {
  templatefile = "../../shared/service.nomad.tpl"
  vars         = { release = "1.1.3", settings = {} }
}

job "notebooks" {
  templatefile = "../../shared/service.nomad.tpl"
  vars         = { release = "7.0.0", settings = {} }
}

job "clicks-worker" {
  file = "../../shared/worker.nomad.hcl"
  vars = { queue = "clicks" }
}

job "exports-worker" {
  file = "../../shared/worker.nomad.hcl"
  vars = { queue = "exports" }
}

job "daily-totals" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "0 1 * * *" }
}

job "weekly-totals" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "0 1 * * MON" }
}

job "monthly-totals" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "0 1 1 * *" }
}

job "forecast" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "0 5 * * MON" }
}

job "compact" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "0 3 * * SAT" }
}

job "anonymise" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "20 2 * * *" }
}

job "quality-check" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "40 5 * * *" }
}
