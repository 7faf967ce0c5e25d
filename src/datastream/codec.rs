//! Records as bytes, for the other processes of a cluster.

use std::any::{TypeId, type_name};
use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

use super::records::Records;
use super::{Data, Persist};
use crate::data::Payload;
use crate::error::{Result, error};
use crate::runtime::Codec;

/// The types that the program has allowed to leave their process. Other records need not know serde at all.
#[derive(Default)]
pub struct Codecs(HashMap<TypeId, Arc<dyn Codec>>);

impl Codecs {
    pub fn add<T: Data + Persist>(&mut self) {
        self.0.insert(TypeId::of::<T>(), Arc::new(Postcard::<T>(PhantomData)));
    }

    pub fn of<T: Data>(&self) -> Result<Arc<dyn Codec>> {
        let name = type_name::<T>();
        self.0.get(&TypeId::of::<T>()).cloned().ok_or_else(|| {
            error!(
                Invalid,
                "its input comes from other processes too, so the environment needs `.exchanges::<{name}>()`"
            )
        })
    }
}

struct Postcard<T>(PhantomData<T>);

impl<T: Data + Persist> Codec for Postcard<T> {
    fn encode(&self, values: &Payload) -> Result<Vec<u8>> {
        let records: &Records<T> = values.downcast_ref().expect("a stream has one type");
        postcard::to_stdvec(records).map_err(|cause| error!(User, "cannot send a {}: {cause}", type_name::<T>()))
    }

    fn decode(&self, bytes: &[u8]) -> Result<Payload> {
        let records = postcard::from_bytes::<Records<T>>(bytes);
        Ok(Arc::new(records.map_err(|cause| error!(User, "cannot receive a {}: {cause}", type_name::<T>()))?))
    }
}
