version: v2
clean: true
plugins:
  - local: node_modules/.bin/protoc-gen-ts_proto
    out: shared/generated
    strategy: all
    opt:
      - outputServices=generic-definitions
      - oneof=unions-value
      - stringEnums=true
      - removeEnumPrefix=true
      - useExactTypes=false
      - esModuleInterop=true
      - importSuffix=.js
      - exportCommonSymbols=false
