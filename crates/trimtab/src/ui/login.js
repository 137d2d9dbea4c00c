// An address with no token was refused. If this browser has the token, ask again with it.

const address = new URL(location);
const token = localStorage.getItem("token");
if (token && !address.searchParams.has("token")) {
  address.searchParams.set("token", token);
  location.replace(address);
}
