#!/bin/sh
# Makes the database if the volume has none, sets the password, and starts the server.
set -eu
PATH=$(pg_config --bindir):$PATH
export PGDATA=/data/current

# It is made under another name, so that a start which is cut short leaves no half database.
if [ ! -d $PGDATA ]; then
  rm -rf /data/new
  initdb -D /data/new -U postgres -E UTF8 --no-locale -A trust
  # Only the task itself can open the socket. Everybody else needs the password.
  printf 'local all all trust\nhost shop shop all scram-sha-256\n' >/data/new/pg_hba.conf
  printf 'CREATE ROLE shop LOGIN;\nCREATE DATABASE shop OWNER shop;\n' |
    postgres --single -D /data/new -c exit_on_error=on postgres
  mv /data/new $PGDATA
  sync /data
fi

postgres --single -j -c exit_on_error=on postgres </secrets/password.sql
exec postgres -h "${NOMAD_IP_sql:?}" -p "${NOMAD_PORT_sql:?}" -k /tmp -c shared_buffers=32MB
