# The hooks use the tools of the active environment, so their versions are those of CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types: [python]
      - id: import-linter
        name: import-linter
        entry: lint-imports
        language: system
        files: ^detection_eval/
        pass_filenames: false
