version: v2
plugins:
  - local: node_modules/.bin/protoc-gen-es
    out: shared/generated/e2b
    opt:
      - target=ts
      - import_extension=js
