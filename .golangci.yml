version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bidichk
    - copyloopvar
    - durationcheck
    - gocheckcompilerdirectives
    - misspell
    - nolintlint
    - unconvert
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Where a close can lose data, the code checks it and a test shows that it does.
      - linters: [errcheck]
        text: 'Error return value of `([^`]*\.)?Close` is not checked'
      - linters: [errcheck]
        text: 'Error return value of `fmt\.Fprint(f|ln)?` is not checked'
      # Errors are whole sentences for the user: the cause, then the fix.
      - linters: [staticcheck]
        text: 'ST1005'
      # The widths of system types differ between amd64 and arm64.
      - linters: [unconvert]
        source: '\.(Nlink|Blksize|Dev|Rdev|Type|Bsize)\b'

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
