password: frozen-password
