- id: hcloud-warden-lint
  name: hcloud-warden lint
  description: Checks the annotations of Hetzner Cloud load balancers in manifests, Helm values, patches and any other text.
  language: node
  # pre-commit passes every file by name, and a template or an unrelated broken file would otherwise fail the run.
  entry: hcloud-warden lint --skip-templates
  types: [text]
  # One process gets all the files, so that their Services are judged together.
  require_serial: true
