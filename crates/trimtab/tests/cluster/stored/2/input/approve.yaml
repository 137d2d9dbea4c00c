mode: Approve
