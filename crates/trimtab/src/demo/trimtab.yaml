name: backend
defaults: {namespace: bookstore-backend, createNamespace: true}
releases:
- {name: database, files: [database.yaml]}
- {name: queue, files: [queue.yaml]}
- {name: orders, files: [orders.yaml], needs: [database, queue]}
- {name: mailer, files: [mailer.yaml], needs: [queue]}
