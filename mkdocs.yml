site_name: Onceward
site_dir: dist/site
strict: true

theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.footer, content.code.copy, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: white }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: black }

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            filters: public
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: README.md
  - Tutorial:
      - tutorial/quickstart.md
      - tutorial/payment.md
  - How-to guides:
      - Ways in:
          - how-to/calls.md
          - how-to/workflows.md
          - how-to/gateway.md
          - how-to/frameworks.md
          - how-to/agent.md
      - Build:
          - how-to/application.md
          - how-to/transactional.md
          - how-to/undo.md
          - how-to/catalog.md
          - how-to/connectors.md
          - how-to/images.md
          - how-to/webhooks.md
          - how-to/slack.md
          - how-to/testing.md
          - how-to/replay.md
      - Run:
          - how-to/lambda.md
          - how-to/self-hosting.md
          - how-to/inngest.md
          - how-to/monitoring.md
          - how-to/operating.md
          - how-to/restoring.md
          - how-to/records.md
  - Examples:
      - examples/payables.md
      - examples/invoices.md
      - examples/erp.md
      - examples/analytics.md
      - examples/incidents.md
  - Reference:
      - reference/python.md
      - reference/signatures.md
      - reference/cli.md
      - reference/api.md
      - reference/console.md
      - reference/settings.md
      - reference/tools.md
      - reference/approvals.md
      - reference/agents.md
      - reference/models.md
      - reference/control.md
      - reference/children.md
      - reference/finding.md
      - reference/mcp.md
      - reference/search.md
      - reference/grants.md
      - reference/secrets.md
      - reference/sandbox.md
      - reference/modal.md
      - reference/storage.md
  - Explanation:
      - explanation/guarantees.md
      - explanation/architecture.md
      - explanation/long-runs.md
      - explanation/peers.md
      - explanation/speed.md
      - explanation/chaos.md
      - explanation/real-models.md
      - explanation/stand-ins.md
  - development.md
