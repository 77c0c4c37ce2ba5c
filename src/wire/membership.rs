//! What the routes for members, invitations and tokens carry.
