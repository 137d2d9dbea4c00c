rules:
- select: {kind: Secret}
  deletionPolicy: orphan
