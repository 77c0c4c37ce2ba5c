name = "shop"

environment "staging" {
  vars = { replicas = 1 }
}

environment "prod" {
  vars = { replicas = 1 }

  job "web" {
    vars = { replicas = 2, release = "1.4.2" }
  }
}

variable "shop/flags" {
  items = { beta = "on" }
}

job "migrate" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = null }
}

job "web" {
  templatefile = "../../shared/service.nomad.tpl"
  vars         = { release = "1.5.0", settings = { currency = "EUR" } }
  after        = ["migrate"]
}

job "cart" {
  templatefile = "../../shared/service.nomad.tpl"
  vars         = { release = "2.1.0", settings = {} }
}

job "checkout" {
  templatefile = "../../shared/service.nomad.tpl"
  vars         = { release = "3.0.1", settings = { provider = "invoice" } }
  after        = ["migrate"]
}

job "search" {
  templatefile = "../../shared/service.nomad.tpl"
  vars         = { release = "0.9.4", settings = {} }
}

job "mail-worker" {
  file = "../../shared/worker.nomad.hcl"
  vars = { queue = "mail" }
}

job "orders-worker" {
  file = "../../shared/worker.nomad.hcl"
  vars = { queue = "orders" }
}

job "invoices-worker" {
  file = "../../shared/worker.nomad.hcl"
  vars = { queue = "invoices" }
}

job "expire-carts" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "15 3 * * *" }
}

job "sitemap" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "30 3 * * *" }
}

job "price-import" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "0 4 * * *" }
}

job "newsletter" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "0 9 * * TUE" }
}

job "reindex" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "0 2 * * SUN" }
}

job "stock-check" {
  templatefile = "../../shared/chore.nomad.tpl"
  vars         = { schedule = "45 4 * * *" }
}
